package csrapprover

import (
	"testing"
	"time"

	"imgbuild/controller/internal/admission"
	"imgbuild/internal/api/clusterstate"
)

func TestAfterAReadmissionHasExpired(t *testing.T) {
	later := policy
	later.Now = time.Date(2030, time.January, 2, 0, 0, 0, 0, time.UTC)
	joiner := requester{user: "system:bootstrap:joiner"}
	for what, test := range map[string]struct {
		asker      requester
		token      *admission.Token
		name, want string
	}{
		"a token":                    {joiner, &admission.Token{ID: "joiner"}, "box", "name-taken"},
		"a named token":              {joiner, &admission.Token{ID: "joiner", Name: "box"}, "box", "name-taken"},
		"the holder renews":          {asNode("box"), nil, "box", "renewal"},
		"a holder that was replaced": {asNode("replaced"), nil, "replaced", "former-holder"},
	} {
		record, err := clusterstate.Decode[machine](`{"version":1,"readmit":"any-hardware","readmitExpires":"2030-01-01T00:00:00Z"}`)
		if err != nil {
			t.Fatal(err)
		}
		asked := request{requester: test.asker, name: test.name, keyDigest: "key"}
		if got := decideClient(later, asked, holding(test.name, &record), test.token); got.reason != test.want {
			t.Errorf("%s: got %s, want %s", what, got.reason, test.want)
		}
	}
}
