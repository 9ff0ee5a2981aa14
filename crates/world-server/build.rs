//! Compiles the gRPC interface, with no need for `protoc`.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let descriptors = protox::compile(["world/v1/world.proto"], ["proto"])?;
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("world.bin"), descriptors.encode_to_vec())?;
    // The messages have the field names of the tools' JSON, so translating is deserializing.
    let builder = tonic_prost_build::configure().build_client(false);
    Ok(builder
        .message_attribute(".", "#[derive(serde::Deserialize)] #[serde(default)]")
        .compile_fds(descriptors)?)
}
