// Command node is the kubelet and kube-proxy in one binary.
package main

import "imgbuild/stack/kubernetes/program"

func main() { program.OnEveryNode().Run() }
