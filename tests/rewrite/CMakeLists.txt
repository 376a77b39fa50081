hone_test(rewrite LINK hone_models hone_rewrite)
