// The enumerations of the tile dialect.
#ifndef ONNXC_TILE_TD
#define ONNXC_TILE_TD

include "mlir/IR/EnumAttr.td"

class Tile_Enum<string name, list<string> names> : I32EnumAttr<name, name,
    !foreach(i, !range(names), I32EnumAttrCase<names[i], i, !tolower(names[i])>)> {
  let cppNamespace = "::onnxc::tile";
}

def Tile_Dimension : Tile_Enum<"Dimension", ["Rows", "Columns", "Terms", "Features"]>;

// Shared memory is swizzled. Registers hold sums as tensor cores give them, and Fragments a factor as
// they take it.
def Tile_Home : Tile_Enum<"Home", ["Shared", "Registers", "Fragments"]>;

// How a load's elements are found, which decides how they may travel.
def Tile_View : Tile_Enum<"View", [
  // Whole, aligned packs of `source`, by the copy engine if it is strided, and else by cp.async.
  "Copied",
  // Likewise, and each pack is then replaced by `value`.
  "Rewritten",
  // Through registers. Neighbouring threads take neighbouring packs; or, if gathered, rows.
  "Computed", "Gathered",
  // The first `copied` rows are those of `source`, and the others `value`: a cache and its new rows.
  "Appended"]>;

// The rows of the table of instructions. Split is f32 as three TF32 products, with f32's accuracy.
def Tile_Math : Tile_Enum<"Math", ["F16", "BF16", "TF32", "Split", "Int8", "FP8"]>;

#endif
