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
                     DEPENDS "${generator}" codegen/spirv_supplement.py VERBATIM)
  add_custom_target("${name}" ALL DEPENDS "${name}.json")
  install(FILES "${PROJECT_BINARY_DIR}/${name}.json" DESTINATION "${BUILT}")
endforeach()

# The suite's shaders. An editable install links to them, so that a change needs no rebuild.
if(SKBUILD_STATE STREQUAL "editable")
  file(MAKE_DIRECTORY "${BUILT}")
  file(CREATE_LINK ../../shaders/suite "${BUILT}/suite" SYMBOLIC)
else()
  install(DIRECTORY shaders/suite DESTINATION "${BUILT}")
endif()

# Without the layer everything but `tracetool capture` works, and that command says what is missing.
include(CheckLanguage)
check_language(CXX)
if(NOT CMAKE_SYSTEM_NAME MATCHES "^(Linux|Windows)$" OR NOT CMAKE_CXX_COMPILER)
  message(WARNING "The capture layer is left out: it needs Linux or Windows, and a C++17 compiler.")
  unset(CMAKE_CXX_COMPILER CACHE) # so that the next build looks again
  return()
endif()
enable_language(CXX)
find_package(Threads REQUIRED)

add_custom_command(OUTPUT vulkan.h COMMAND Python::Interpreter "${PROJECT_SOURCE_DIR}/codegen/layer_header.py" vulkan.h
                   DEPENDS codegen/layer_header.py VERBATIM)
add_custom_command(OUTPUT functions.h forwarded.cpp
                   COMMAND Python::Interpreter "${PROJECT_SOURCE_DIR}/codegen/layer_commands.py" .
                   DEPENDS codegen/layer_commands.py VERBATIM)

set(LAYER "${PROJECT_SOURCE_DIR}/tracetool/capture/layer")
file(GLOB layer_sources CONFIGURE_DEPENDS "${LAYER}/*.cpp")
add_library(capture_layer MODULE ${layer_sources} vulkan.h functions.h forwarded.cpp)
target_include_directories(capture_layer PRIVATE "${LAYER}" "${PROJECT_BINARY_DIR}")
target_compile_features(capture_layer PRIVATE cxx_std_17)
target_link_libraries(capture_layer PRIVATE Threads::Threads)
# As one translation unit, the large headers are read once, which makes the build several times quicker. The system's
# headers stay out of it, since those of Windows define common words as macros.
set_target_properties(capture_layer PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0 PREFIX lib CXX_EXTENSIONS OFF)
set_source_files_properties(forwarded.cpp "${LAYER}/system.cpp" PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# Applications bring C++ runtimes of their own, so the layer carries one that nothing else sees.
if(MSVC)
  target_compile_options(capture_layer PRIVATE /permissive- /bigobj /utf-8)
  set_target_properties(capture_layer PROPERTIES MSVC_RUNTIME_LIBRARY MultiThreaded)
else()
  # Vulkan's structures are meant to be filled in part, with the rest zero. MSVC has none of what -Wpedantic names.
  target_compile_options(capture_layer PRIVATE -Wall -Wextra -Wpedantic -Wno-missing-field-initializers)
  set_source_files_properties(forwarded.cpp PROPERTIES COMPILE_OPTIONS -O1)
  target_link_options(capture_layer PRIVATE -static-libstdc++ -static-libgcc "LINKER:--gc-sections")
  if(WIN32)
    target_link_options(capture_layer PRIVATE -static)
  else()
    # It stays loaded, since its fork handler and its tables outlive an instance.
    target_link_options(capture_layer PRIVATE "LINKER:--version-script=${LAYER}/exports.map" "LINKER:-z,nodelete")
  endif()
endif()

# The loader takes a library's path as relative to the manifest only if it has the system's own separator in it.
if(WIN32)
  set(LAYER_LIBRARY [[.\\libcapture_layer.dll]])
else()
  set(LAYER_LIBRARY ./libcapture_layer.so)
endif()
configure_file("${LAYER}/manifest.json" manifest.json @ONLY)
install(TARGETS capture_layer LIBRARY DESTINATION "${BUILT}/layer")
install(FILES "${PROJECT_BINARY_DIR}/manifest.json" DESTINATION "${BUILT}/layer")
