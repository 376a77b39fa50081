hone_module(models PUBLIC hone_io PRIVATE Boost::headers)
