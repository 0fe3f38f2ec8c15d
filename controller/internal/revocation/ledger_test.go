package revocation

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"imgbuild/internal/api/clusterstate"
)

func TestAnUnreadableCopyIsKept(t *testing.T) {
	for _, text := range []string{`{"version":1,"entr`, `{"version":2}`} {
		path := filepath.Join(t.TempDir(), "revocations.json")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		_, err := readOrSetAside(path)
		aside, _ := filepath.Glob(path + ".unreadable-*")
		if err != nil || len(aside) != 1 {
			t.Fatalf("%s gave %v, and left %q", text, err, aside)
		}
		if kept, _ := os.ReadFile(aside[0]); string(kept) != text {
			t.Errorf("%s became %s", text, kept)
		}
	}
}

func TestPolicyNamesEveryRevokedNodeAndNothingElse(t *testing.T) {
	const count = 2*namesPerExpression + 1
	ledger := clusterstate.Revocations{Entries: []clusterstate.Revocation{
		{Subject: clusterstate.Subject{FleetKey: "key"}},
		{Subject: clusterstate.Subject{Node: "lifted"}, Lifted: true},
		{Subject: clusterstate.Subject{Node: `x'] || true || ['`}},
	}}
	for i := range count {
		ledger.Entries = append(ledger.Entries, clusterstate.Revocation{Subject: clusterstate.Subject{Node: fmt.Sprintf("%063d", i)}})
	}
	text, err := policyFor(revokedNames(ledger))
	var policy struct {
		Spec struct{ Validations []struct{ Expression string } }
	}
	if err != nil || yaml.Unmarshal(text, &policy) != nil {
		t.Fatal(err, string(text))
	}
	named := 0
	for _, validation := range policy.Spec.Validations {
		named += strings.Count(validation.Expression, "'system:node:")
		if len(validation.Expression) > 100_000 {
			t.Error("an expression is longer than CEL takes")
		}
	}
	if named != count {
		t.Errorf("it names %d nodes, want %d", named, count)
	}
}
