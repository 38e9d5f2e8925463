// Prints CuTe's layouts and descriptors, as `name [JSON]` on a line each. tables.py describes them.
#include <cstdio>
#include <string>

#include <cute/tensor.hpp>
// These need the one above.
#include <cute/atom/copy_atom.hpp>
#include <cute/atom/mma_atom.hpp>

using namespace cute;

template <class Entry> void table(const std::string& name, int rows, int columns, Entry entry) {
    std::string text;
    for (int row = 0; row < rows; ++row) {
        text += row ? ", [" : "[";
        for (int column = 0; column < columns; ++column)
            text += (column ? ", " : "") + std::to_string(entry(row, column));
        text += "]";
    }
    printf("\n%s [%s]\n", name.c_str(), text.c_str());
}

template <class Layout> void fragment(const std::string& name, Layout layout) {
    table(name, size<0>(layout), size<1>(layout), [&](int t, int v) { return int(layout(t, v)); });
}

template <class Operation> void mma(const std::string& name) {
    fragment(name + ".a", typename MMA_Traits<Operation>::ALayout{});
    fragment(name + ".b", typename MMA_Traits<Operation>::BLayout{});
    fragment(name + ".c", typename MMA_Traits<Operation>::CLayout{});
}

// Its layouts count bits.
template <class Operation> void ldmatrix(const std::string& name) {
    typename Copy_Traits<Operation>::SrcLayout source;
    typename Copy_Traits<Operation>::DstLayout result;
    table(name + ".source", 32, 8, [&](int t, int v) { return source(t, 16 * v) / 16; });
    table(name + ".result", 32, 8, [&](int t, int v) { return result(t, 16 * v) / 16; });
}

// A swizzle acts on addresses, so the offsets must come from a tensor over aligned memory.
alignas(1024) half_t memory[128 * 64];

template <GMMA::Major major, class Atom, class Order>
void shared(const std::string& name, Atom atom, Order order) {
    auto tile = make_tensor(make_smem_ptr(memory), tile_to_shape(atom, Shape<_128, _64>{}, order));
    table("shared." + name, 128, 64, [&](int row, int k) { return &tile(row, k) - memory; });
    auto part = make_tiled_mma(SM90_64x128x16_F32F16F16_SS<major, major>{}).get_slice(0);
    auto a = part.make_fragment_A(part.partition_A(tile));
    auto b = part.make_fragment_B(part.partition_B(tile));
    // On the host, the tile's own address counts as 0.
    table("descriptors." + name, 3, 4, [&](int which, int step) {
        return uint64_t(which < 2 ? a(0, which, step) : b(0, 0, step));
    });
}

int main() {
    mma<SM80_16x8x16_F32F16F16F32_TN>("mma.2");
    mma<SM80_16x8x32_S32S8S8S32_TN>("mma.1");
    mma<SM80_16x8x8_F32TF32TF32F32_TN>("mma.4");
    mma<SM75_16x8x8_F32F16F16F32_TN>("turing.2");
    mma<SM75_8x8x16_S32S8S8S32_TN>("turing.1");
    ldmatrix<SM75_U32x4_LDSM_N>("ldmatrix.0");
    ldmatrix<SM75_U16x8_LDSM_T>("ldmatrix.1");
    using GMMA::Major;
    using Wgmma = MMA_Traits<SM90_64x128x16_F32F16F16_RS<Major::K, Major::K>>;
    fragment("wgmma.a", Wgmma::ALayout{});
    fragment("wgmma.c", Wgmma::CLayout{});
    shared<Major::K>("0.32", GMMA::Layout_K_SW32_Atom<half_t>{}, Step<_1, _2>{});
    shared<Major::K>("0.64", GMMA::Layout_K_SW64_Atom<half_t>{}, Step<_1, _2>{});
    shared<Major::K>("0.128", GMMA::Layout_K_SW128_Atom<half_t>{}, Step<_1, _2>{});
    shared<Major::MN>("1.32", GMMA::Layout_MN_SW32_Atom<half_t>{}, Step<_2, _1>{});
    shared<Major::MN>("1.64", GMMA::Layout_MN_SW64_Atom<half_t>{}, Step<_2, _1>{});
    shared<Major::MN>("1.128", GMMA::Layout_MN_SW128_Atom<half_t>{}, Step<_2, _1>{});
}
