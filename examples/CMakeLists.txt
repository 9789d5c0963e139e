find_package(CLI11 REQUIRED)

foreach(example embedding fine_tune)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE gradstep::gradstep)
  gradstep_warnings(${example})
endforeach()

add_library(fashion_mnist_trainer OBJECT
  fashion_mnist/Dataset.cpp fashion_mnist/Flags.cpp fashion_mnist/Network.cpp fashion_mnist/Trainer.cpp)
target_link_libraries(fashion_mnist_trainer PRIVATE gradstep::gradstep CLI11::CLI11 ZLIB::ZLIB)
gradstep_warnings(fashion_mnist_trainer)
set_source_files_properties(fashion_mnist/Flags.cpp PROPERTIES COMPILE_OPTIONS -O0)  # builds faster

add_executable(fashion_mnist fashion_mnist/Main.cpp)
target_link_libraries(fashion_mnist PRIVATE fashion_mnist_trainer gradstep::gradstep)
gradstep_warnings(fashion_mnist)

if(TARGET gradstep::mpi)
  add_executable(fashion_mnist_mpi fashion_mnist/MpiMain.cpp)
  target_link_libraries(fashion_mnist_mpi PRIVATE fashion_mnist_trainer gradstep::mpi)
  gradstep_warnings(fashion_mnist_mpi)
endif()
