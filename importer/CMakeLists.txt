hone_module(importer PUBLIC hone_io PRIVATE hone_runtime onnx_proto)
