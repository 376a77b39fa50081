hone_module(io PUBLIC hone_graph PRIVATE Boost::headers PkgConfig::stb)
