hone_test(support LINK hone_cores hone_support)
