hone_test(importer LINK hone_importer hone_models hone_search onnx)
