hone_module(db PUBLIC hone_graph PRIVATE Boost::headers SQLiteCpp)
