# Builds what the package cannot hold as source: tables from Khronos's registries, and the capture layer.
cmake_minimum_required(VERSION 3.20)
project(tracetool LANGUAGES NONE)

find_package(Python REQUIRED COMPONENTS Interpreter)

# BUILT is the folder that tracetool/built.py names.
if(SKBUILD_STATE STREQUAL "editable")
  set(BUILT "${PROJECT_SOURCE_DIR}/tracetool/_built")
  file(WRITE "${PROJECT_BINARY_DIR}/tracetool.pth" "${PROJECT_SOURCE_DIR}\n")
  install(FILES "${PROJECT_BINARY_DIR}/tracetool.pth" DESTINATION .)
else()
  set(BUILT tracetool/_built)
endif()

# Each codegen/NAME_table.py writes the file that its one argument names.
file(GLOB generators CONFIGURE_DEPENDS codegen/*_table.py)
foreach(generator IN LISTS generators)
  get_filename_component(name "${generator}" NAME_WE)
  add_custom_command(OUTPUT "${name}.json" COMMAND Python::Interpreter "${generator}" "${name}.json"
                     DEPENDS "${generator}" VERBATIM)
  add_custom_target("${name}" ALL DEPENDS "${name}.json")
  install(FILES "${PROJECT_BINARY_DIR}/${name}.json" DESTINATION "${BUILT}")
endforeach()
