// One wgmma of 64 x 128 x 16, on given images of two tiles. The descriptors count from their tiles.
extern "C" __global__ void product(const half* Tiles, const half* A, float* C, unsigned long long a, unsigned long long b, int form) {
  __shared__ __align__(1024) half tiles[2 * 8192];
  for (int i = threadIdx.x; i < 2 * 8192; i += 128) tiles[i] = Tiles[i];
  te_fence_proxy();
  __syncthreads();
  a += te_descriptor(tiles, 0, 0, 128) & 0x3fff;
  b += te_descriptor(tiles + 8192, 0, 0, 128) & 0x3fff;
  __align__(4) half r[8];
  for (int i = 0; i < 8; ++i) r[i] = A[8 * threadIdx.x + i];
  float c[64] = {};
  te_wgmma_fence();
  if (form == 0) te_wgmma<half, 128, 0, 0>(c, c + 32, a, b);
  if (form == 1) te_wgmma<half, 128, 1, 1>(c, c + 32, a, b);
  if (form == 2) te_wgmma_registers<half, 128, 0>(c, c + 32, r, r + 2, r + 4, r + 6, b);
  if (form == 3) te_wgmma_registers<half, 128, 1>(c, c + 32, r, r + 2, r + 4, r + 6, b);
  te_wgmma_commit();
  te_wgmma_wait<0>();
  // In the order of the instruction's operands.
  for (int i = 0; i < 64; ++i) C[64 * threadIdx.x + i] = c[i / 2 % 2 * 32 + i / 4 * 2 + i % 2];
}

extern "C" __global__ void describe(unsigned long long* Descriptor, int corner, int leading, int stride, int span) {
  __shared__ __align__(1024) half tile[8192];
  *Descriptor = te_descriptor(tile + corner, leading, stride, span) - (te_descriptor(tile, 0, 0, 128) & 0x3fff);
}
