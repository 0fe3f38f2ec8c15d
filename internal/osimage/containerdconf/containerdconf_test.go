package containerdconf

import (
	"reflect"
	"strings"
	"testing"
)

func TestDropInsKeepTheRestOfTheirSection(t *testing.T) {
	got := Table{}
	for _, text := range []string{
		"[plugins.cri]\nimage = 'pause'\n[plugins.cri.cni]\ndir = '/opt'\nmax = 1\n", "[plugins.cri]\nown = true\ncni.max = 2\n", "[plugins.cri.cni]\nmax = 3\n",
	} {
		table, err := Parse([]byte(text))
		if err != nil {
			t.Fatal(err)
		}
		got.Merge(table)
	}
	if want, _ := Parse([]byte("[plugins.cri]\nimage = 'pause'\nown = true\ncni = {dir = '/opt', max = 3}\n")); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestABrokenLineIsNamedAndNotQuoted(t *testing.T) {
	if _, err := Parse([]byte("\npassword = SECRET\n")); err == nil || !strings.Contains(err.Error(), "line 2") || strings.Contains(err.Error(), "SECRET") {
		t.Error(err)
	}
}

func TestDropInsAreReadUnlessAConfigImportsOtherFiles(t *testing.T) {
	for text, want := range map[string]bool{
		"version = 2": true, "imports = ['conf.d/*.toml']": true, "imports = ['/a', '/etc/containerd/conf.d/*']": true,
		"imports = []": false, "imports = ['conf.d/one.toml']": false,
	} {
		if ReadsDropIns(text) != want {
			t.Errorf("with %q it is not %t", text, want)
		}
	}
}
