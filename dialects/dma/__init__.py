"""The `dma` dialect: asynchronous copies between buffers."""
