// RUN: rabbet bank "%s" --run | filecheck "%s" --check-prefix EXECUTED
// RUN: rabbet-opt "%s" -p find-access-groups,choose-banking,apply-banking | rabbet-opt | filecheck "%s"

// One filter of LeNet's second convolution: 5x5 taps over a 12x12x20 input, 4 channels at a time.

// EXECUTED:      image 1 100 {{.*}} proved {{.*}} (x0 mod 4, x1 mod 5, x2 mod 5)
// EXECUTED:      weights 1 100 {{.*}} proved {{.*}} x0 mod 100
// EXECUTED:      the results match before and after
// EXECUTED-NEXT: memory accesses conflicts in one bank conflicts as banked
// EXECUTED:      weights 32,512 32,128 0 0
// EXECUTED-NEXT: image 32,000 31,680 0 0

// CHECK:      %weights_banks = mem.bank %weights {{.*}} <copies = [<kind = mod, terms = [<alpha = [1], block = 1, mod = 100>]>]>>
// CHECK:      mem.write %word, %weights_banks[
// CHECK:      %pixel = mem.read %image_banks[
// CHECK:      %weight = mem.read %weights_banks[

func.func @conv2(%image: memref<20x12x12xi32>, %filter: memref<512xi32>, %out: memref<8x8xi32>) {
  %weights = memref.alloca() : memref<512xi32>
  affine.for %w = 0 to 512 {
    %word = affine.load %filter[%w] : memref<512xi32>
    affine.store %word, %weights[%w] : memref<512xi32>
  } {mem.unroll = 8}

  %zero = arith.constant 0 : i32
  affine.for %r = 0 to 8 {
    affine.for %c = 0 to 8 {
      %total = affine.for %d = 0 to 20 iter_args(%channels = %zero) -> i32 {
        %window = affine.for %i = 0 to 5 iter_args(%rows = %channels) -> i32 {
          %row = affine.for %j = 0 to 5 iter_args(%taps = %rows) -> i32 {
            %pixel = affine.load %image[%d, %r + %i, %c + %j] : memref<20x12x12xi32>
            %weight = affine.load %weights[%d * 25 + %i * 5 + %j] : memref<512xi32>
            %product = arith.muli %pixel, %weight : i32
            %sum = arith.addi %taps, %product : i32
            affine.yield %sum : i32
          } {mem.unroll}
          affine.yield %row : i32
        } {mem.unroll}
        affine.yield %window : i32
      } {mem.unroll = 4}
      affine.store %total, %out[%r, %c] : memref<8x8xi32>
    }
  }
  func.return
}
