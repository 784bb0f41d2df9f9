# Turns a page of docs/ into a manual page. Set name, section, summary and version with -v.
# It knows headings, paragraphs, bullets, fenced code, tables of two columns, `code` and links.

function replace(text, from, to,    at, result) {
    while ((at = index(text, from))) {
        result = result substr(text, 1, at - 1) to
        text = substr(text, at + length(from))
    }
    return result text
}

function escape(text) {
    text = replace(replace(text, "\\", "\\e"), "-", "\\-")
    return "\\&" replace(replace(text, "'", "\\(aq"), "~", "\\(ti")
}

function without_links(text,    label) {
    while (match(text, /\[[^]]*\]\([^)]*\)/)) {
        label = substr(text, RSTART + 1, RLENGTH)
        text = substr(text, 1, RSTART - 1) substr(label, 1, index(label, "]") - 1) \
            substr(text, RSTART + RLENGTH)
    }
    return text
}

function inline(text,    parts, count, i, result) {
    count = split(escape(text), parts, "`")
    for (i = 1; i <= count; i++)
        result = result (i % 2 ? without_links(parts[i]) : "\\fB" parts[i] "\\fR")
    return result
}

function start_block(macro) {
    if (macro != ".PP" || !after_heading)
        print macro
    after_heading = 0
    in_text = 1
}

function heading(macro, title) {
    print macro " \"" escape(title) "\""
    after_heading = 1
    in_text = 0
}

NR == 1 {
    print ".TH " toupper(name) " " section " \"\" \"nsbox " version "\""
    print ".nr HY 0\n.nh\n.ad l\n.SH NAME\n" name " \\- " summary
    heading(".SH", "DESCRIPTION")
    next
}

/^```/ {
    if (!in_code)
        start_block(".PP")
    print in_code ? ".EE\n.RE" : ".RS 4\n.EX"
    in_code = !in_code
    next
}
in_code { print escape($0); next }

/^$/ { in_text = table_row = 0; next }
/^## / { heading(".SH", toupper(substr($0, 4))); next }
/^### / { heading(".SS", substr($0, 5)); next }
/^- / { start_block(".IP \\(bu 2"); print inline(substr($0, 3)); next }

/^\|/ {
    if (++table_row > 2) {
        row = substr($0, 3, length($0) - 4)
        bar = index(row, " | ")
        start_block(".TP")
        print inline(replace(substr(row, 1, bar - 1), "\\|", "|"))
        print inline(substr(row, bar + 3))
    }
    next
}

{
    if (!in_text)
        start_block(".PP")
    sub(/^ +/, "")
    print inline($0)
}
