package scrub

import "testing"

func TestSecretsAreRemovedAndTheRestStays(t *testing.T) {
	s := New([][]byte{[]byte("correct-horse\n"), []byte("correct-horse-battery"), []byte(`q"uoted`), []byte("admin")})
	for text, want := range map[string]string{
		"token abcdef.0123456789abcdef used":                                     "token abcdef.[removed] used",
		"a\n-----BEGIN EC PRIVATE KEY-----\nMH\n-----END EC PRIVATE KEY-----\nb": "a\n[removed]\nb",
		"cut -----BEGIN PRIVATE KEY-----\nMH":                                    "cut [removed]",
		"sa eyJhbGciOiJSUzI1.eyJpc3MiOiJrdWJl.c2ln end":                          "sa [removed] end",
		"Authorization: Bearer 0123456789abcdefgh":                               "Authorization: Bearer [removed]",
		"GET https://me:pw@host/x and https://host/join?token=abc now":           "GET https://[removed]host/x and https://host/join?[removed] now",
		"ro imgbuild.join-url=https://host/s3cret quiet":                         "ro imgbuild.join-url=[removed] quiet",
		"client-key-data: LS0tLS1CRUdJTg==":                                      "client-key-data: [removed]",
		`{"password":"hunter2","user":"admin"}`:                                  `{"password":"[removed]","user":"admin"}`,
		`password = "hunter2"`:                                                   `password = "[removed]"`,
		`{"auths": {"r": {"auth": "bWU6cHc="}}}`:                                 `{"auths": {"r": {"auth": "[removed]"}}}`,
		"root:$6$saltsalt$abcdefghijklmnopqrstuv:1":                              "root:[removed]:1",
		`with correct-horse-battery, Y29ycmVjdC1ob3JzZQo= and "q\"uoted"`:        `with [removed], [removed] and "[removed]"`,
		"kubelet.go:2924 node worker-1 at 10.0.0.1:6443 is Ready":                "kubelet.go:2924 node worker-1 at 10.0.0.1:6443 is Ready",
	} {
		if got := string(s.Scrub([]byte(text))); got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
	}
}
