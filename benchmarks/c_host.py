"""Times the `host` target beside the tflite-micro package and onnxruntime, in one run.

python -m benchmarks.c_host MODEL.tflite...
"""
