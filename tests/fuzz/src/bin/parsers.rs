#![no_main]

rmq_fuzz::under_libfuzzer!(rmq_fuzz::parsers::TARGETS);
