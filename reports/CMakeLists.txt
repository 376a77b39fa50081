hone_module(reports PUBLIC hone_session PRIVATE Boost::headers)
hone_embed(hone_reports get_site_assets dashboard/assets/*)
