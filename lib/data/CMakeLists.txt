find_package(LibArchive 3.4 REQUIRED)
finetune_layer(data PUBLIC finetune_chat
  PRIVATE finetune_backend LibArchive::LibArchive OpenSSL::Crypto Threads::Threads ZLIB::ZLIB)

# Under conda, libarchive brings GNU libiconv, whose header hides that of the C library.
find_library(ICONV_LIBRARY iconv)
if(ICONV_LIBRARY)
  target_link_libraries(finetune_data PRIVATE ${ICONV_LIBRARY})
endif()

option(FINETUNE_ARROW "Read Parquet and Arrow files, if Apache Arrow is installed" ON)
if(FINETUNE_ARROW)
  add_subdirectory(readers/arrow)
endif()
