# Writes to OUTPUT an initializer {name, text} for ABI, by its path, and for each of HEADERS, by its
# bare name: the names by which kernels include them.
function(embed name path)
  file(READ ${path} text)
  file(APPEND ${OUTPUT} "{\"${name}\", R\"embedded(${text})embedded\"},\n")
endfunction()

file(WRITE ${OUTPUT} "")
embed(${ABI} ${ABI})
foreach(path IN LISTS HEADERS)
  cmake_path(GET path FILENAME name)
  embed(${name} ${path})
endforeach()
