package problem

import (
	"errors"
	"testing"
)

func TestListPrintsEachProblemOnceInOrder(t *testing.T) {
	var list List
	list.Add(nil)
	if list.Err() != nil {
		t.Fatal("an empty list is an error")
	}
	late := At("b.toml", 9, "name", New("too long", "shorten it"))
	list.Add(errors.Join(late, errors.New("plain"), List{late, {File: "b.toml", Line: 2, Field: "a\x1b[2J", Cause: "unknown"}}))
	const want = "3 problems:\n  b.toml:2: a [2J: unknown\n  b.toml:9: name: too long: shorten it\n  plain"
	if got := list.Err().Error(); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestNearest(t *testing.T) {
	keys := []string{"packages", "customizations", "ssh_authorized_keys", "name"}
	for word, want := range map[string]string{
		"pakages": "packages", "customisations": "customizations", "sshAuthorizedKeys": "ssh_authorized_keys", "naem": "name", "remarks": "", "x": "",
	} {
		if got, _ := Nearest(word, keys); got != want {
			t.Errorf("%s: got %q, want %q", word, got, want)
		}
	}
}
