# Script: writes the files named in LISTING, relative to ROOT, as the C++ source OUTPUT.
file(READ ${LISTING} paths)
string(STRIP "${paths}" paths)

set(entries "")
foreach(path IN LISTS paths)
  file(SIZE ${ROOT}/${path} size)
  file(READ ${ROOT}/${path} bytes HEX)
  string(REGEX REPLACE ".." "\\\\x\\0" bytes "${bytes}")
  string(APPEND entries "      {\"${path}\", {\"${bytes}\", ${size}}},\n")
endforeach()

file(WRITE ${OUTPUT} "#include \"support/embedded_files.hpp\"

std::span<const convtune::EmbeddedFile> convtune::embedded_files() {
  static const std::initializer_list<EmbeddedFile> files = {
${entries}  };
  return files;
}
")
