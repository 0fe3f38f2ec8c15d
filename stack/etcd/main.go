// Command etcd is etcd and etcdutl in one binary. It is built once for each NAME.mod in this folder.
package main

import (
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"go.etcd.io/etcd/etcdutl/v3/etcdutl"
	"go.etcd.io/etcd/server/v3/etcdmain"
)

func main() {
	if filepath.Base(os.Args[0]) != "etcdutl" {
		etcdmain.Main(os.Args)
		return
	}
	tool := cobra.Command{Use: "etcdutl", Short: "Work on the files of a stopped etcd"}
	tool.PersistentFlags().StringVarP(&etcdutl.OutputFormat, "write-out", "w", "simple", "simple, json or table")
	tool.AddCommand(etcdutl.NewSnapshotCommand(), etcdutl.NewDefragCommand(), etcdutl.NewVersionCommand())
	if tool.Execute() != nil {
		os.Exit(1)
	}
}
