#include "ir/graph/DeviceSizes.h"

using namespace mlir;

namespace onnxc::graph {

constexpr StringLiteral kSourcesAttr = "graph.device_sizes";
constexpr StringLiteral kGateAttr = "graph.gate";
constexpr StringLiteral kResultsAttr = "graph.result_shapes";
constexpr StringLiteral kOnDeviceAttr = "graph.on_device";

DeviceSizes DeviceSizes::of(func::FuncOp function) {
  DeviceSizes sizes;
  if (auto list = function->getAttrOfType<ArrayAttr>(kSourcesAttr))
    for (ArrayAttr fields : list.getAsRange<ArrayAttr>())
      sizes.sources.push_back({cast<StringAttr>(fields[0]).str(),
                               cast<IntegerAttr>(fields[1]).getInt(),
                               cast<IntegerAttr>(fields[2]).getInt()});
  if (auto gate = function->getAttrOfType<IntegerAttr>(kGateAttr))
    sizes.gate = gate.getInt();
  if (auto list = function->getAttrOfType<ArrayAttr>(kResultsAttr))
    for (ExprsAttr shape : list.getAsRange<ExprsAttr>())
      sizes.results.emplace_back(shape.getValue());
  return sizes;
}

void DeviceSizes::store(func::FuncOp function) const {
  mlir::Builder b(function.getContext());
  if (gate)
    function->setAttr(kGateAttr, b.getI64IntegerAttr(*gate));
  if (sources.empty())
    return;
  SmallVector<Attribute> entries, shapes;
  for (const auto &[symbol, argument, element] : sources)
    entries.push_back(b.getArrayAttr(
        {b.getStringAttr(symbol), b.getI64IntegerAttr(argument), b.getI64IntegerAttr(element)}));
  for (const Shape &shape : results)
    shapes.push_back(ExprsAttr::get(b.getContext(), shape));
  function->setAttr(kSourcesAttr, b.getArrayAttr(entries));
  function->setAttr(kResultsAttr, b.getArrayAttr(shapes));
}

sym::SymbolSet symbolsOnDevice(func::FuncOp function) {
  sym::SymbolSet symbols;
  for (const DeviceSizes::Source &source : DeviceSizes::of(function).sources)
    symbols.insert(source.symbol);
  if (!symbols.empty())
    for (const Definition &definition : Sizes::of(function).definitions)
      if (sym::intersect(definition.value.symbols(), symbols))
        symbols.insert(definition.symbol);
  return symbols;
}

void markSizesOnDevice(Operation *kernel, ArrayRef<sym::Expr> sizes,
                       const sym::SymbolSet &onDevice) {
  Shape own;
  llvm::copy_if(sizes, std::back_inserter(own),
                [&](const sym::Expr &size) { return onDevice.contains(size.name()); });
  if (!own.empty())
    kernel->setAttr(kOnDeviceAttr, ExprsAttr::get(kernel->getContext(), own));
}

sym::SymbolSet sizesOnDevice(Operation *kernel) {
  sym::SymbolSet symbols;
  if (auto own = kernel->getAttrOfType<ExprsAttr>(kOnDeviceAttr))
    for (const sym::Expr &size : own.getValue())
      symbols.insert(size.name());
  return symbols;
}

} // namespace onnxc::graph
