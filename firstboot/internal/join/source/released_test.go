package source

import (
	"testing"

	"imgbuild/internal/testutil/released"
)

func TestReleasedStickGivesItsCredentialAndProfile(t *testing.T) {
	stick := files{}
	for _, name := range []string{"imgbuild/kubeconfig", "imgbuild/node.toml"} {
		stick[name] = string(released.Read(t, "stick/"+name))
	}
	got := searchFiles(t, stick)
	if len(got) != 1 || got[0].offer == nil || got[0].offer.Profile == nil || got[0].offer.Profile.Name != "till-3" {
		t.Errorf("got %+v", got)
	}
}
