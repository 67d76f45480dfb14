package egress

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"sync"
	"time"
)

// maxLeaves bounds the certificates that are kept, since a wildcard rule covers any number of names.
const maxLeaves = 1000

// An authority certifies the gateway, to one sandbox, as the hosts whose TLS it ends. Its key never leaves this process's memory.
type authority struct {
	key         *ecdsa.PrivateKey
	certificate *x509.Certificate
	pem         []byte

	mutex  sync.Mutex
	leaves map[string]*tls.Certificate
}

func newAuthority() (*authority, error) {
	a := &authority{leaves: map[string]*tls.Certificate{}}
	own, err := a.issue(&x509.Certificate{
		Subject: pkix.Name{CommonName: "jail's gateway, for one sandbox"}, IsCA: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	})
	if err != nil {
		return nil, err
	}
	a.key, a.certificate = own.PrivateKey.(*ecdsa.PrivateKey), own.Leaf
	a.pem = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: own.Leaf.Raw})
	return a, nil
}

// issue completes a certificate for a new key. The first signs itself.
func (a *authority) issue(template *x509.Certificate) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	// Some clients refuse a certificate that lasts more than 398 days.
	template.NotBefore, template.NotAfter, template.BasicConstraintsValid = time.Now().AddDate(0, 0, -1), time.Now().AddDate(1, 0, 0), true
	issuer, issuersKey := a.certificate, a.key
	if issuer == nil {
		issuer, issuersKey = template, key
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer, &key.PublicKey, issuersKey)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, err
}

// certify returns a certificate for a name or an address.
func (a *authority) certify(host string) (*tls.Certificate, error) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	if leaf := a.leaves[host]; leaf != nil {
		return leaf, nil
	}
	template := &x509.Certificate{
		Subject: pkix.Name{Organization: []string{"jail"}}, KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if address := net.ParseIP(host); address != nil {
		template.IPAddresses = []net.IP{address}
	} else {
		template.DNSNames = []string{host}
	}
	leaf, err := a.issue(template)
	if err == nil && len(a.leaves) < maxLeaves {
		a.leaves[host] = leaf
	}
	return leaf, err
}
