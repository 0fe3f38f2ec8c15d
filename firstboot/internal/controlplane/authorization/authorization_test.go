package authorization

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"imgbuild/firstboot/internal/kubeapi"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/revocationfile"
	"imgbuild/internal/sys/fileio"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func revoke(t *testing.T, root string, entry clusterstate.Revocation) {
	t.Helper()
	_, err := revocationfile.Add(filepath.Join(root, clusterstate.RevocationsPath), clusterstate.Revocations{Entries: []clusterstate.Revocation{entry}})
	must(t, err)
}

func wantAuthorizers(t *testing.T, root string, want ...string) {
	t.Helper()
	own, others, err := readConfig(root)
	must(t, err)
	var names []string
	for _, a := range slices.Concat(own, others) {
		names = append(names, a.Name)
	}
	if !slices.Equal(names, want) {
		t.Errorf("the authorizers are %q, want %q", names, want)
	}
}

var box = clusterstate.Subject{Node: "box"}

func TestTheUsersFlagsMoveIntoTheConfig(t *testing.T) {
	args := map[string]string{
		modeFlag: "Node,Webhook,RBAC,ABAC", webhookFileFlag: "/etc/hook", authorizedTTLFlag: "0", "authorization-policy-file": "/etc/abac",
	}
	if flags := Flags(args); len(flags) != 2 || flags["authorization-policy-file"] == "" || flags["authorization-config"] != ConfigPath {
		t.Errorf("the flags are %v", flags)
	}
	root := t.TempDir()
	must(t, Configure(root, args))
	wantAuthorizers(t, root, "node", "default", "rbac", "abac")
	hook := userAuthorizers(args)[1].Webhook
	if hook.AuthorizedTTL != "1ns" || hook.UnauthorizedTTL != "30s" || hook.ReviewVersion != "v1beta1" || hook.Connection.KubeconfigFile != "/etc/hook" {
		t.Errorf("the webhook is %+v", hook)
	}
	if flags := Flags(map[string]string{webhookFileFlag: "/etc/hook"}); flags[webhookFileFlag] == "" {
		t.Error("a webhook without its mode is dropped in silence")
	}
}

func TestADamagedLedgerLetsNobodyBackIn(t *testing.T) {
	root := t.TempDir()
	revoke(t, root, clusterstate.Revocation{Subject: box})
	must(t, Configure(root, nil))
	must(t, os.WriteFile(filepath.Join(root, clusterstate.RevocationsPath), []byte("{"), 0o600))
	must(t, Configure(root, nil))
	if err := (&Enforcer{Root: root}).Sync(t.Context()); err == nil {
		t.Error("the damage is not reported")
	}
	wantAuthorizers(t, root, "imgbuild-revoked-node-0", "node", "rbac")
}

func TestAReplacedNameIsDeniedUntilTheControllerHasListedItsHolder(t *testing.T) {
	root := t.TempDir()
	revoke(t, root, clusterstate.Revocation{Subject: box, Lifted: true, DeviceIDs: []string{"stolen"}})
	must(t, Configure(root, nil))
	wantAuthorizers(t, root, "imgbuild-replaced-node-0", "node", "rbac")

	must(t, os.WriteFile(filepath.Join(root, clusterstate.HoldersPath), []byte(`{"version":1,"certificates":{"box":["abcd"]}}`), 0o600))
	must(t, (&Enforcer{Root: root}).Sync(t.Context()))
	if text := fileio.Text(root, ConfigPath); !strings.Contains(text, "X509SHA256=abcd") {
		t.Error(text)
	}
}

func TestConnectionsAreClosedOnceAndOnlyAfterTheReload(t *testing.T) {
	root := t.TempDir()
	must(t, Configure(root, nil))
	var reloaded bool
	var disconnects int
	e := &Enforcer{
		Root:       root,
		Denies:     func(context.Context, kubeapi.Identity) (bool, error) { return reloaded, nil },
		Disconnect: func(context.Context) error { disconnects++; return nil },
	}
	revoke(t, root, clusterstate.Revocation{Subject: box, Change: 1})
	if err := e.syncOnce(t.Context()); !errors.Is(err, errNotReloaded) || disconnects != 0 {
		t.Fatalf("before the reload: %v, and %d disconnects", err, disconnects)
	}
	reloaded = true
	must(t, errors.Join(e.Sync(t.Context()), e.Sync(t.Context())))
	revoke(t, root, clusterstate.Revocation{Subject: box, Change: 3})
	must(t, e.Sync(t.Context()))
	if disconnects != 2 {
		t.Errorf("two revocations gave %d disconnects", disconnects)
	}
}

func TestExpressionsStayWithinWhatCELTakes(t *testing.T) {
	const count = 2*itemsPerAuthorizer + 1
	d := denials{holders: map[string][]string{}}
	for i := range count {
		d.holders[fmt.Sprintf("%063d", i)] = slices.Repeat([]string{strings.Repeat("f", 64)}, 4)
	}
	var named int
	for _, a := range d.authorizers() {
		for _, c := range a.Webhook.MatchConditions {
			named += strings.Count(c.Expression, nodeUserPrefix)
			if len(c.Expression) > 100_000 {
				t.Errorf("an expression has %d characters", len(c.Expression))
			}
		}
	}
	if named != count {
		t.Errorf("%d names, want %d", named, count)
	}
	if got := celList("", []string{`x"] || true || ["`}); got != `["x\"] || true || [\""]` {
		t.Errorf("got %s", got)
	}
}
