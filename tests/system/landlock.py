"""Which tests also run with no namespaces. Any that runs with the broker in these modules does."""

import pytest

MODULES = {f"test_{name}" for name in """access broker broker_git brokered_calls events faults
    filters git_work hints home process protected signals suggest terminal violations""".split()}

# test_no_namespaces.py checks what happens instead. NAME:WORD skips the cases with WORD in the ID.
SKIPPED = {
    "a hidden path gives EACCES, and a refused rename may too": """
        with_no_policy_all_is_readable_and_nothing_writable
        a_hidden_directory_is_empty_and_read_only_and_a_hidden_file_cannot_be_opened
        a_hidden_directory_keeps_only_the_way_to_allowed_paths
        a_hidden_directory_in_a_writable_one_can_be_listed_but_not_searched
        the_deepest_rule_decides_whatever_the_order a_shell_runs_with_only_usr_and_etc_readable
        the_home_in_passwd_is_hidden_too a_command_that_cannot_start_is_named:hidden""",
    "there is no mount, so no tmpfs and no other /etc/passwd": """
        tmpfs_is_private_empty_and_writable_with_allowed_paths_bound_back
        passwd_and_the_environment_agree a_home_that_would_do_harm_is_refused:both
        a_failed_setup_is_an_event:directory""",
    "the broker also makes the reads for a hidden directory in a writable one": """
        only_a_file_hidden_in_a_writable_tree_makes_reads_cost""",
    "openat2, setxattrat, most file system ioctls and 32-bit sockets are absent": """
        no_call_makes_an_absent_name every_write_call_is_listed_only_where_it_is_refused
        openat2_within_a_directory sockets:i386 all_opens_unix_sockets_and_nothing_else:i386
        requests_that_pass_beneath_the_mounts socketcall_makes_no_socket_but_does_the_rest""",
    "a hidden directory that can be searched but not listed stops the launch": """
        a_directory_closed_by_an_earlier_run_lifts_nothing_beyond_it:hidden_link-300""",
    "a nested namespace cannot be allowed, so it gets no hint": "a_nested_namespace",
    "an inherited file's times cannot be set": "writes_that_work_are_not_listed",
    "the git guard cannot see past a mode": "a_mode_stops_no_more_than_outside",
    "the broker always runs, and is started with the sandbox": """
        the_key_chooses_and_the_plan_says_which under_another_listener_placeholders_take_over
        a_command_gets_its_own_listener_or_landlock_only_with_no_broker
        explain_names_the_glob_that_covers_a_new_file
        a_run_with_the_broker_beside_one_with_placeholders no_observer_unless_a_report_is_asked_for
        memory_that_cannot_be_read_is_said_once each_call_that_starts_the_broker_fails_in_turn""",
    "nested namespaces and limit_processes are refused": """
        nesting_allows_user_namespaces_and_no_mounts the_process_limit_holds_or_is_an_error
        the_rules_hold_for_the_root_of_a_nested_namespace
        paths_start_at_the_root_that_a_nested_namespace_has_chosen""",
    "other processes are visible, and a user's bounding set stays": """
        every_namespace_is_new the_command_and_init_keep_their_ids_and_hold_no_privilege
        the_sandbox_is_as_tight_without_an_optional_call""",
}


def reason_to_skip(test: pytest.Function) -> str | None:
    parameters = test.callspec.params
    if parameters.get("terminal") == "no landlock" or parameters.get("landlock") is False:
        return "nsbox cannot start without Landlock"
    for reason, entries in SKIPPED.items():
        for name, _, word in (entry.partition(":") for entry in entries.split()):
            if test.originalname == f"test_{name}" and word in test.callspec.id.replace(" ", "_"):
                return reason
    return None
