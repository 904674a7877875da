// Eight cores each read every eighth row of a matrix, and then their own slice of a buffer.
func.func @cores(%matrix: memref<32x64xi8>, %buffer: memref<2048xi8>) {
  affine.for %row = 0 to 32 {
    affine.for %k = 0 to 64 {
      %a = affine.load %matrix[%row, %k] : memref<32x64xi8>
    }
  } {mem.unroll = 8}
  affine.for %core = 0 to 8 {
    affine.for %k = 0 to 256 {
      %b = affine.load %buffer[%core * 256 + %k] : memref<2048xi8>
    }
  } {mem.unroll}
  func.return
}
