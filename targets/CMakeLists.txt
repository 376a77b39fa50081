hone_module(targets PUBLIC hone_graph PRIVATE hone_runtime PkgConfig::cpuinfo)
