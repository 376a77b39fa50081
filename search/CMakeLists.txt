hone_module(search PUBLIC hone_db hone_harness hone_rewrite)
