hone_test(targets LINK hone_targets)
