# cmake -DOUTPUT=assets.c -DFILES=a;b -P embed.cmake writes the ASSETS of assets.h.

set(type.css text/css)
set(type.html text/html)
set(type.js text/javascript)
set(type.svg image/svg+xml)

foreach(file IN LISTS FILES)
  get_filename_component(name ${file} NAME)
  get_filename_component(extension ${file} LAST_EXT)
  string(MAKE_C_IDENTIFIER ${name} array)
  string(REPLACE index.html "" path /${name})
  file(READ ${file} bytes HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes ${bytes})
  string(APPEND arrays "static const unsigned char ${array}[] = {${bytes}};\n")
  string(APPEND rows
    "    {\"${path}\", \"${type${extension}}; charset=utf-8\", ${array}, sizeof ${array}},\n")
endforeach()
file(WRITE ${OUTPUT}
  "#include \"server/http/assets.h\"\n\n${arrays}\nconst struct asset ASSETS[] = {\n${rows}    {0},\n};\n")
