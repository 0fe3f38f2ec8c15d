package clusterstate

import (
	"strings"
	"testing"
)

func TestRewriteKeepsTheFieldsOfALaterRelease(t *testing.T) {
	const stored = `{"version":1,"name":"box","readmit":"any-hardware","newer":{"a":1},"bootstrap":{"tokenID":"abc","newerNested":2},
		"certificates":[{"sha256":"first","newerOfFirst":3},{"sha256":"second","newerOfSecond":4}]}`
	for name, c := range map[string]struct {
		edit           func(*Machine)
		want, unwanted []string
	}{
		"a field is cleared": {
			edit: func(m *Machine) { m.Readmit = "" },
			want: []string{`"newer":{"a":1}`, `"newerNested":2`, `"newerOfFirst":3`, `"newerOfSecond":4`}, unwanted: []string{"readmit"},
		},
		"a nested field changes": {
			edit: func(m *Machine) { m.Bootstrap.TokenID = "xyz" },
			want: []string{`{"newerNested":2,"tokenID":"xyz"}`},
		},
		"an item changes": {
			edit: func(m *Machine) { m.Certificates[1].SHA256 = "changed" },
			want: []string{`"newerOfFirst":3`, `"newerOfSecond":4`, `"changed"`},
		},
		"a new item takes nothing from the one that had its place": {
			edit: func(m *Machine) { m.Certificates = []Certificate{m.Certificates[1], {SHA256: "third"}} },
			want: []string{`{"sha256":"second","newerOfSecond":4},{"sha256":"third","notBefore":"0001-01-01T00:00:00Z"}]`}, unwanted: []string{"newerOfFirst"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			machine, err := Decode[Machine](stored)
			if err != nil {
				t.Fatal(err)
			}
			c.edit(&machine)
			text := Rewrite(stored, machine)
			if again, err := Decode[Machine](text); err != nil || Encode(again) != Encode(machine) {
				t.Errorf("the edit is not in %s (%v)", text, err)
			}
			for _, part := range c.want {
				if !strings.Contains(text, part) {
					t.Errorf("%s is not in %s", part, text)
				}
			}
			for _, part := range c.unwanted {
				if strings.Contains(text, part) {
					t.Errorf("%s is still in %s", part, text)
				}
			}
		})
	}
}
