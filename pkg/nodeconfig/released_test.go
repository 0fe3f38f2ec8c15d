package nodeconfig

import (
	"testing"

	"imgbuild/internal/testutil/released"
)

func TestReleasedConfigsOpenWhole(t *testing.T) {
	for _, role := range []string{"worker", "controlplane"} {
		stored := released.Read(t, role+"/etc/imgbuild/node.json")
		config, err := ParseConfig(stored)
		released.ExpectWhole(t, stored, config, err)
	}
}
