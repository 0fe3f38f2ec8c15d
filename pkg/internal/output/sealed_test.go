package output

import (
	"testing"

	"imgbuild/pkg/nodeconfig"
)

func TestAForgottenFlagUnsealsNoImage(t *testing.T) {
	sealed, plain := Image(nodeconfig.Worker, "iso", true, nodeconfig.Config{}), Image(nodeconfig.Worker, "iso", false, nodeconfig.Config{})
	if plain.lossOf(sealed) == "" || sealed.lossOf(plain)+sealed.lossOf(sealed) != "" {
		t.Errorf("a plain image over a sealed one gives %q, and the reverse %q", plain.lossOf(sealed), sealed.lossOf(plain))
	}
}
