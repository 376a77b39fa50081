hone_module(rewrite PUBLIC hone_graph PRIVATE PkgConfig::cbc)
hone_embed(hone_rewrite get_embedded_rules rules/*.rules)
