hone_module(nightly PUBLIC hone_reports PRIVATE Boost::headers)
