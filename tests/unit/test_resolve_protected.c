#include "tests/unit/plan_cases.h"

#define WRITE "--allow-write=/p "
#define GIT "/p/.git/config /p/.git/hooks/ "

static void the_scan_stops_at_its_depth(void **state)
{
    (void)state;
    const char *files = "/p/.zshrc /p/a/b/.bashrc /p/a/b/.git/config /p/a/b/c/.bashrc "
                        "/p/node_modules/.bashrc /p/a/.claude/agents/";
    CHECK_PLAN(
        files, WRITE,
        "protect /p/a/b/.bashrc|protect /p/a/b/.git/config|hold /p/a/b/.git/hooks|"
        "protect /p/a/.claude/agents|!/p/a/.claude/commands|!/p/a/b/c|!node_modules|!/p/a/.bashrc");
    CHECK_PLAN(files, WRITE "--mandatory-deny-search-depth=0", "protect /p/.zshrc|!/p/a");
}

static void absent_names_are_held_at_each_top(void **state)
{
    (void)state;
    CHECK_PLAN("", WRITE, "hold /p/.bashrc; hold /p/.claude; |hold /p/.gitconfig; |!/p/.git;");
    CHECK_PLAN("/p/.claude/", WRITE, "hold /p/.claude/settings.json|pin /p/.claude");
    CHECK_PLAN("/home/w/", "--allow-write=/home --chdir=/home/w",
               "hold /home/w/.idea;|hold /home/me/.idea link");
    CHECK_PLAN("/tmp/:t /tmp/.zshrc", "--allow-write=/tmp", "protect /tmp/.zshrc|!hold");
    CHECK_PLAN("/tmp/:t", "--allow-write=/tmp --chdir=/tmp", "hold /tmp/.zshrc");
}

static void a_home_that_git_tracks_gets_a_link_only_where_a_login_needs_one(void **state)
{
    (void)state;
    CHECK_PLAN("/home/me/.git/ /home/me/.profile", "--allow-write=/home/me",
               "hold /home/me/.bash_profile link; hold /home/me/.bashrc; ");
    CHECK_PLAN("/home/me/.git/", "--allow-write=/home/me", "hold /home/me/.bash_profile; ");
}

static void a_placeholder_counts_as_absent_and_is_held(void **state)
{
    (void)state;
    CHECK_PLAN("/p/.bashrc:h /p/a/x:h /p/sock:s", WRITE "--deny-read=/p/a/x",
               "hold /p/.bashrc|hold /p/a/x|pin /p/a|absent /p/a/x|!/p/sock");
    CHECK_PLAN("/p/.zshrc>/proc/nsbox-placeholder", WRITE, "hold /p/.zshrc link");
}

static void a_protected_link_is_pinned_and_followed(void **state)
{
    (void)state;
    CHECK_PLAN("/p/.bashrc>d/rc /p/d/rc /p/a/.zshrc>../no", WRITE,
               "protect /p/d/rc|hold /p/no;|pin /p/.bashrc|pin /p/a/.zshrc|pin /p/d;");
    CHECK_PLAN("/p/h/.bashrc>../x /p/x", WRITE "--deny-read=/p/h", "protect /p/x");
    CHECK_PLAN("/p/.bashrc>/dev/null", WRITE, "pin /p/.bashrc|bind /dev/null device");
}

static void a_protected_link_counts_outside_the_writable_directories_too(void **state)
{
    (void)state;
    CHECK_PLAN("/u/.claude>../d /d/settings.json", "--allow-write=/u/.claude",
               "bind /d rw|protect /d/settings.json|hold /d/agents");
    CHECK_PLAN("/u/.bashrc>../rc /rc /u/a/", "--allow-write=/u/*", "bind /u/a rw|!bind /rc");
    CHECK_PLAN("/home/me/.zshrc>/p/rc /p/rc /home/me/.claude>/p/c /p/c/", WRITE,
               "protect /p/rc|hold /p/c/settings.json|!pin /home");
    CHECK_PLAN("/p/.git/hooks>../s/hooks /p/s/hooks/", "--allow-write=/p/s", "protect /p/s/hooks");
    CHECK_PLAN("/home/me/.zshrc>/p/rc /p/rc", WRITE "--unprotect=.zshrc", "!/p/rc");
}

static void a_home_or_a_repository_cannot_pass_for_a_shared_directory(void **state)
{
    (void)state;
    CHECK_PLAN("-/home/me /home/me/:t", "--allow-write=/home/me", "hold /home/me/.bashrc");
    CHECK_PLAN("-/home/me /home/me/:to", "--allow-write=/home/me", "!hold");
    CHECK_PLAN("/r/:t /r/.git/", "--allow-write=/r", "hold /r/.mcp.json");
}

static void a_link_to_a_mask_is_watched(void **state)
{
    (void)state;
    CHECK_PLAN("/p/.bashrc>rc /p/rc /p/.env>e /p/e", WRITE "--deny-read=/p/.env",
               "watch /p/.bashrc>rc held;|watch /p/.env>e hides;");
    CHECK_PLAN("/h>u /u/a>b /u/b>c /u/c/", "--deny-read=/h/a",
               "watch /u/a>b hides;|watch /u/b>c hides;|!pin /h");
    CHECK_PLAN("/u/a>c /u/c /u/c~ /u/d", "--deny-read=/u/a",
               "cover /u; link /u/a; file /u/c; hide /u/c 0; file /u/d; bind /u/d ro; seal /u");
}

static void only_the_scans_finds_go_with_their_directory(void **state)
{
    (void)state;
    CHECK_PLAN("/p/a/.zshrc /p/v/.git/config /p/b/.idea/x /p/.claude/agents/",
               WRITE "--deny-write=/p/b/.idea/x",
               "scanned /p/a/.zshrc|scanned /p/v/.git/hooks|!scanned /p/b|!scanned /p/.claude");
}

static void a_placeholder_never_moves_a_work_tree(void **state)
{
    (void)state;
    const char *moved = "/p/.git/config=[Core]\n\tworktree_=_/home/me\n";
    CHECK_PLAN(moved, WRITE, "error|/p/.git/commondir|core.worktree");
    CHECK_PLAN(moved, WRITE "--unprotect=/p/.git/commondir",
               "protect /p/.git/config|!.git/commondir");
    CHECK_PLAN(moved, "--allow-write=/home/me", "!error");
    CHECK_PLAN("/p/.git/config=[a]\nworktree=/ /p/s#/.git=gitdir:_../.git/modules/s "
               "/p/.git/modules/s/config=[core]\nworktree_=_\"../../../s#\"_;a\r\n "
               "/p/.git/modules/gone/config=[core]\nworktree=../../../gone",
               WRITE, "hold /p/.git/modules/s/commondir|hold /p/.git/modules/gone/commondir");
}

static void a_closed_directory_hides_no_name(void **state)
{
    (void)state;
    CHECK_PLAN("/p/c/:rx /p/c/.bashrc", WRITE, "protect /p/c;");
    CHECK_PLAN("/p/c/:x /p/c/.bashrc", WRITE, "protect /p/c;");
    CHECK_PLAN(GIT "/p/.git/worktrees/w/:x /p/.git/worktrees/w/HEAD", WRITE,
               "protect /p/.git/worktrees/w;");
    CHECK_PLAN("/p/c/:ro /p/c/.bashrc", WRITE, "protect /p/c/.bashrc");
    CHECK_PLAN("/p/c/:rxo /p/c/.bashrc", WRITE, "!/p/c");
}

static void what_lies_past_a_closed_directory_stays_denied(void **state)
{
    (void)state;
    CHECK_PLAN("/p/c/:rx /p/c/.vscode>../v /p/v/", WRITE, "protect /p/c;|protect /p/v;");
    CHECK_PLAN("/p/c/:r /p/c/d/.bashrc>../../rc", WRITE, "protect /p/c;|hold /p/rc;");
    CHECK_PLAN("/p/c/:x /p/c/repo/config /p/.git>c/repo", WRITE, "protect /p/c;|pin /p/.git;");
    CHECK_PLAN("/p/c/:rx /p/c/.env>/key /key", "--deny-read=/p/**/.env", "hide /p/c |hide /key ");
    CHECK_PLAN("/p/c/:x /p/c/l>/d/key /d/:x /d/key", "--deny-read=/p/c/l", "hide /p/c |hide /d ");
    CHECK_PLAN("/p/a/b/c/d/:x /p/a/b/c/d/e/", WRITE, "!/p/a/b/c/d");
    CHECK_PLAN("/p/a/b/c/d/:x /p/a/b/c/d/e/.git/", WRITE "--allow-write=/p/a/b/c/d/e",
               "protect /p/a/b/c/d;");
    CHECK_PLAN("/p/c/:x /p/c/.git=gitdir:_../store /p/store/config", WRITE,
               "protect /p/store/config|hold /p/store/commondir commondir");
    /* An allow rule does not get past it. */
    CHECK_PLAN("/p/c/:x /p/c/l>/out /out/", "--allow-write=/p/c/l --allow-write=/p/c/l/new/",
               "!bind /out|!create");
    CHECK_PLAN("/p/c/:x /p/c/[l]>/out /out/", "--tmpfs=/p/c/[l]", "error|past /p/c|tmpfs /out");
    CHECK_PLAN("/p/c/:rxg", WRITE, "error|/p/c still cannot be searched; use chmod u+rx");
}

static void git_cannot_be_pointed_elsewhere(void **state)
{
    (void)state;
    CHECK_PLAN(GIT, WRITE, "hold /p/.git/commondir commondir|pin /p/.git;|!config.worktree");
    CHECK_PLAN("/p/.git=gitdir:_store\n /p/store/config", WRITE,
               "protect /p/.git;|protect /p/store/config|pin /p/store");
    CHECK_PLAN("/p/.git>no/../g /p/g/", WRITE, "hold /p/no;");
    CHECK_PLAN("/p/.git/modules/a/HEAD /p/.git/modules/a/logs/config", WRITE,
               "protect /p/.git/modules/a/logs/config");
    CHECK_PLAN("/p/.git=gitdir:_gone/x", WRITE, "hold /p/gone;");
    CHECK_PLAN("/p/a/.git/commondir>/key /key=secret", WRITE "--deny-read=/key",
               "pin /p/a/.git/commondir|!secret");
    CHECK_PLAN("/p/.git>g /p/g/commondir=../c /p/c/config", WRITE,
               "protect /p/g/commondir|protect /p/c/config|pin /p/.git;");
    CHECK_PLAN(GIT "/p/.git/modules/a/HEAD /p/.git/modules/a/b/config /p/.git/modules/a/logs/HEAD",
               WRITE, "protect /p/.git/modules/a/b/config|!logs");
}

static void the_worktree_config_is_protected_only_if_git_reads_it(void **state)
{
    (void)state;
    CHECK_PLAN("/p/.git/config=[extensions]\nworktreeConfig /p/.git/worktrees/w/commondir=../..",
               WRITE,
               "hold /p/.git/config.worktree link|hold /p/.git/worktrees/w/config.worktree link");
    CHECK_PLAN("/p/.git/config=[extensions]\nworktreeConfig_=_false", WRITE, "!config.worktree");
}

static void a_writable_path_may_lie_in_a_protected_one(void **state)
{
    (void)state;
    CHECK_PLAN("/p/.vscode/x/", "--allow-write=/p/.vscode/x", "! rw");
    CHECK_PLAN(GIT, "--allow-write=/p/.git/config", "! rw");
    CHECK_PLAN(GIT, "--allow-write=/p/.git", "bind /p/.git rw|protect /p/.git/hooks");
    CHECK_PLAN("/p/.claude/", "--allow-write=/p/.claude", "hold /p/.claude/agents");
    CHECK_PLAN("/p/.git/modules/a/b/HEAD", "--allow-write=/p/.git/modules/a/b",
               "hold /p/.git/modules/a/b/hooks");
    const char *bare = "/b/HEAD /b/objects/ /b/refs/ /b/hooks/";
    CHECK_PLAN(bare, "--allow-write=/b", "hold /b/config|protect /b/hooks|pin /b/refs");
    CHECK_PLAN(bare, "--allow-write=/b/hooks", "! rw");
}

static void a_shared_parent_is_made_only_in_a_writable_home(void **state)
{
    (void)state;
    CHECK_PLAN("", "--allow-write=/home/me",
               "create /home/me/.ssh|hold /home/me/.ssh/config link|hold /home/me/.codex link");
    CHECK_PLAN("", WRITE, "!create|!.github|!.zshenv");
    CHECK_PLAN("", "--allow-write=/home/me --deny-write=/home/me/.ssh",
               "!create /home/me/.ssh|hold /home/me/.ssh link");
    CHECK_PLAN("", "--allow-write=/home/me --unprotect=.ssh", "!.ssh");
}

static void includes_may_form_a_cycle(void **state)
{
    (void)state;
    CHECK_PLAN(
        "/p/.git/config=[include]\npath=../a /p/a=[include]\npath=.git/config\npath=a\npath=b",
        WRITE, "protect /p/a;|hold /p/b link");
}

static void a_linked_worktree_is_found_at_any_depth(void **state)
{
    (void)state;
    CHECK_PLAN("/p/.git/config=[core]\nhooksPath=h /p/.git/worktrees/w/commondir=../.. "
               "/p/.git/worktrees/w/gitdir=/p/a/b/c/.git /p/a/b/c/.git=gitdir:_/p/.git/worktrees/w",
               WRITE, "protect /p/a/b/c/.git;|hold /p/a/b/c/h;|hold /p/h;");
}

static void an_untrusted_git_pointer_is_named(void **state)
{
    (void)state;
    CHECK_PLAN("/p/config/ /p/x/.git=gitdir:_..", WRITE, "warning /p/x/.git leads to /p,");
}

static void unprotect(void **state)
{
    (void)state;
    CHECK_PLAN(GIT, WRITE "--unprotect=.git/config --unprotect=.vscode",
               "!.git/config|!.vscode|.git/hooks|.idea");
    CHECK_PLAN(GIT, WRITE "--unprotect=.git --unprotect=.claude",
               "!/p/.git/|!/p/.git;|!.claude|.gitconfig");
    CHECK_PLAN(GIT, WRITE "--unprotect=commondir --unprotect=config", "!commondir|.git/config");
    CHECK_PLAN("/p/o/.git/config", WRITE "--allow-write=/p/o --unprotect=/p/o/*",
               "!/p/o|hold /p/.bashrc");
    CHECK_PLAN("/p/o>.", WRITE "--unprotect=/p/o/*", "hold /p/.bashrc");
    CHECK_PLAN("/l>p", WRITE "--unprotect=/l/.bashrc", "!.bashrc|.zshrc");
}

static void the_program_is_protected_unless_it_is_named(void **state)
{
    (void)state;
    CHECK_PLAN("/p/bin/nsbox", WRITE "--unprotect=/p", "protect /p/bin/nsbox;|pin /p/bin;");
    CHECK_PLAN("/p/bin/:x /p/bin/nsbox", WRITE "--mandatory-deny-search-depth=1",
               "protect /p/bin;");
    CHECK_PLAN("/p/bin/nsbox", WRITE "--unprotect=/p/bin/nsbox", "!/p/bin");
}

static void protected_paths_are_known_by_name(void **state)
{
    (void)state;
    assert_true(path_is_protected("/home/me/.bashrc"));
    assert_true(path_is_protected("/a/.claude/agents/x"));
    assert_true(path_is_protected("/a/.git/hooks/pre-commit"));
    assert_true(path_is_protected("/a/.git/modules/m/config"));
    assert_false(path_is_protected("/a/.bashrc2"));
    assert_false(path_is_protected("/a/.git/refs/heads/config"));
}

static void a_rule_says_why_it_denies(void **state)
{
    (void)state;
    const struct plan_case project = {
        .files = "/p/a/.vscode/ /p/.idea/ /p/.git/hooks/ /p/b.key /p/c/.envrc",
        .flags =
            "--allow-write=/p --deny-write=/p/*.key --deny-write=/p/c/.envrc --deny-write=/p/d/e"};
    check_explain(project, "/p/a/.vscode/x", "at /p/a/.vscode; denial nested; directory");
    check_explain(project, "/p/.idea", "denial protected; directory");
    check_explain(project, "/p/.git/hooks", "denial protected");
    check_explain(project, "/p/.claude/agents", "at /p/.claude; denial protected; reserved");
    check_explain(project, "/p/b.key", "denial rule|!directory|!reserved");
    check_explain(project, "/p/c/.envrc", "denial rule");
    check_explain(project, "/p/d", "denial rule; reserved");
    check_explain(project, "/home", "readonly|denial none");
    check_explain(project, "/dev/kvm", "hidden|denial system");
    check_explain(project, "/dev/null", "writable|device;");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_scan_stops_at_its_depth),
        cmocka_unit_test(absent_names_are_held_at_each_top),
        cmocka_unit_test(a_home_that_git_tracks_gets_a_link_only_where_a_login_needs_one),
        cmocka_unit_test(a_placeholder_counts_as_absent_and_is_held),
        cmocka_unit_test(a_protected_link_is_pinned_and_followed),
        cmocka_unit_test(a_protected_link_counts_outside_the_writable_directories_too),
        cmocka_unit_test(a_home_or_a_repository_cannot_pass_for_a_shared_directory),
        cmocka_unit_test(a_link_to_a_mask_is_watched),
        cmocka_unit_test(only_the_scans_finds_go_with_their_directory),
        cmocka_unit_test(a_placeholder_never_moves_a_work_tree),
        cmocka_unit_test(a_closed_directory_hides_no_name),
        cmocka_unit_test(what_lies_past_a_closed_directory_stays_denied),
        cmocka_unit_test(git_cannot_be_pointed_elsewhere),
        cmocka_unit_test(the_worktree_config_is_protected_only_if_git_reads_it),
        cmocka_unit_test(a_writable_path_may_lie_in_a_protected_one),
        cmocka_unit_test(a_shared_parent_is_made_only_in_a_writable_home),
        cmocka_unit_test(includes_may_form_a_cycle),
        cmocka_unit_test(a_linked_worktree_is_found_at_any_depth),
        cmocka_unit_test(a_rule_says_why_it_denies),
        cmocka_unit_test(an_untrusted_git_pointer_is_named),
        cmocka_unit_test(unprotect),
        cmocka_unit_test(the_program_is_protected_unless_it_is_named),
        cmocka_unit_test(protected_paths_are_known_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
