// This file only marks the folder as a module. Each etcd has a NAME.mod of its own.
module imgbuild/stack/etcd

go 1.26.0
