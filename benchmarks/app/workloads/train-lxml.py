"""Parses, queries, transforms and prints a catalogue of books, as XML and as HTML."""

import hashlib
import random

from lxml import etree, html

STYLE = """<xsl:stylesheet version="1.0" xmlns:xsl="http://www.w3.org/1999/XSL/Transform">
<xsl:template match="/"><html><body><xsl:apply-templates select="//shelf"/></body></html></xsl:template>
<xsl:template match="shelf"><h2><xsl:value-of select="@name"/></h2><ul><xsl:for-each select="book[price &lt; 70]">
<xsl:sort select="title"/><li class="{@lang}"><a href="/b/{@id}"><xsl:value-of select="title"/></a>
<xsl:if test="count(author) &gt; 1"> and others</xsl:if><xsl:copy-of select="note"/></li></xsl:for-each></ul>
</xsl:template></xsl:stylesheet>"""
WORDS = ["river", "stone", "night", "garden", "café", "iron", "letters", "salt & smoke", "north", "glass"]
chance, digest, transform = random.Random(1), hashlib.sha256(), etree.XSLT(etree.XML(STYLE))


def catalogue():
    root = etree.Element("catalogue")
    for number in range(12):
        shelf = etree.SubElement(root, "shelf", name=f"shelf {number}")
        for index in range(60):
            book = etree.SubElement(shelf, "book", id=f"{number}.{index}", lang=chance.choice(["en", "fr", "de"]))
            for tag in ("title", "note", *["author"] * chance.randint(1, 3)):
                etree.SubElement(book, tag).text = " ".join(chance.choices(WORDS, k=4))
            etree.SubElement(book, "price").text = str(chance.randint(1, 99))
    return etree.tostring(root, pretty_print=True, encoding="utf-8")


for _ in range(6):
    text = catalogue()
    for _ in range(6):
        root = etree.fromstring(text)
        found = [root.xpath(query) for query in ("sum(//price)", "//book[contains(title, 'iron')][@lang='en']/@id")]
        found.append([(each.get("id"), each.findtext("title")) for each in root.iter("book")])
        page = html.fromstring(str(transform(root)))
        found.append([link.text_content() for link in page.xpath("//li/a[@href]")])
        digest.update(repr(found).encode() + html.tostring(page) + etree.tostring(root, method="c14n"))
print(digest.hexdigest())
