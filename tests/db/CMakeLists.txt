hone_test(db LINK hone_db SQLiteCpp)
