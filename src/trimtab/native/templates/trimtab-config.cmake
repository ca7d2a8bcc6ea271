# Defines trimtab::trimtab, for C, C++ and Fortran alike.
if(NOT TARGET trimtab::trimtab)
  get_filename_component(_trimtab_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_library(trimtab::trimtab INTERFACE IMPORTED)
  target_include_directories(trimtab::trimtab INTERFACE "${_trimtab_prefix}/include")
  if(EXISTS "${_trimtab_prefix}/@{fortran_library}")
    target_link_libraries(trimtab::trimtab INTERFACE "${_trimtab_prefix}/@{fortran_library}")
  endif()
  target_link_libraries(trimtab::trimtab INTERFACE "${_trimtab_prefix}/@{c_library}")
  # CMake drops its own run path on install; this one stays.
  target_link_options(trimtab::trimtab INTERFACE "LINKER:-rpath,${_trimtab_prefix}/lib")
  unset(_trimtab_prefix)
endif()
