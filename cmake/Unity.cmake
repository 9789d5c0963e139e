# Most of a small file's compile time goes to the headers that it shares with its neighbours. So the
# sources that match `pattern` are replaced, in the list `sources`, by one file that includes them.
function(gradstep_join sources name pattern)
  set(members ${${sources}})
  list(FILTER members INCLUDE REGEX "${pattern}")
  if(GRADSTEP_UNITY)
    list(REMOVE_ITEM ${sources} ${members})
    list(TRANSFORM members REPLACE "(.+)" "#include \"\\1\"\n")
    list(JOIN members "" text)
    set(members ${CMAKE_CURRENT_BINARY_DIR}/joined/${name})
    file(CONFIGURE OUTPUT ${members} CONTENT "${text}")
    set(${sources} ${members} ${${sources}} PARENT_SCOPE)
  endif()
  # The remaining arguments are the members' own flags.
  set_property(SOURCE ${members} APPEND PROPERTY COMPILE_OPTIONS ${ARGN})
endfunction()
