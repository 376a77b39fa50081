hone_module(session PUBLIC hone_bundles hone_models PRIVATE hone_importer Boost::headers)
