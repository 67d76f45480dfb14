package serve

import (
	"crypto/sha256"
	"encoding/base64"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// signature is what the holder of a sandbox's token puts in a URL to let others read or write one path.
func signature(query url.Values, operation, token string) string {
	fields := []string{query.Get("path"), operation, query.Get("username"), token}
	if query.Has("signature_expiration") {
		fields = append(fields, query.Get("signature_expiration"))
	}
	sum := sha256.Sum256([]byte(strings.Join(fields, ":")))
	return "v1_" + base64.RawStdEncoding.EncodeToString(sum[:])
}

// routeSigned serves a signed URL. It is the whole credential, so any web page that has it may use it.
func (s *server) routeSigned(w http.ResponseWriter, r *http.Request) error {
	w.Header().Set("Access-Control-Allow-Origin", "*")
	operation := "read"
	switch r.Method {
	case http.MethodOptions:
		w.Header().Set("Access-Control-Allow-Headers", "*")
		return noContent(w, nil)
	case http.MethodPost:
		operation = "write"
	}
	query := r.URL.Query()
	var signer *box
	for _, b := range s.all() { // the URL names no sandbox
		if same(query.Get("signature"), signature(query, operation, b.token)) {
			signer = b
		}
	}
	if signer == nil {
		return refuse(http.StatusUnauthorized, "the signature is wrong, or its sandbox has ended")
	}
	if expiry, err := strconv.ParseInt(query.Get("signature_expiration"), 10, 64); query.Has("signature_expiration") && (err != nil || expiry < time.Now().Unix()) {
		return refuse(http.StatusUnauthorized, "signature is already expired")
	}
	// Those who hold only a URL share the ports' bound, and so cannot use up the owner's calls.
	return s.enter(w, r, signer, signer.portRequests, http.HandlerFunc(s.serveSigned))
}

// serveSigned waits its turn, so that transfers which strangers stall cannot take all of the sandbox's file calls.
func (s *server) serveSigned(w http.ResponseWriter, r *http.Request) {
	turns := boxOf(r).signedCalls
	select {
	case turns <- struct{}{}:
		defer func() { <-turns }()
		s.calls.ServeHTTP(w, r)
	case <-r.Context().Done():
		abort()
	}
}
