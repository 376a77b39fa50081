hone_test(reports SOURCES terminal_test.cpp LINK hone_reports)

hone_test(dashboard SOURCES changes_test.cpp site_test.cpp LINK hone_reports)
target_compile_definitions(dashboard_test PRIVATE HONE_BROWSER_TEST_PAGE="${CMAKE_CURRENT_SOURCE_DIR}/browser_test.html")
