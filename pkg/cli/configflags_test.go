package cli

import (
	"reflect"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"imgbuild/pkg/internal/image/personalize"
)

func TestConfigFlagsKeepTheOrderOfFiles(t *testing.T) {
	t.Setenv("IMGBUILD_CLUSTER", "lab")
	command := &cobra.Command{}
	got := addConfigFlags(command)
	if err := command.ParseFlags(strings.Fields("--ignition a,b --butane c --ignition d --dns 10.0.0.1,10.0.0.2")); err != nil {
		t.Fatal(err)
	}
	want := &personalize.Options{Cluster: "lab", Configs: []string{"a,b", "c", "d"}, DNS: []string{"10.0.0.1", "10.0.0.2"}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
