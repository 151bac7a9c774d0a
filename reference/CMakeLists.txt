resampler_library(reference)
target_link_libraries(resampler_reference PRIVATE Threads::Threads $<BUILD_INTERFACE:Boost::headers>)
