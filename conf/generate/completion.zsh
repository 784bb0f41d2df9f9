#compdef nsbox

local -a flags=(
  # FLAGS
  '-c[run shell text]:shell text:_cmdstring'
)

_arguments -S -A '-*' $flags '*::command:_normal'
